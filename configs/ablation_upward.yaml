# The paper's ablation, row 5: with messages from coarse to fine only.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: true
  downward: false
  upward: true
  deep_supervision: false
