# The paper's ablation, row 4: with messages from fine to coarse only.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: true
  downward: true
  upward: false
  deep_supervision: false
