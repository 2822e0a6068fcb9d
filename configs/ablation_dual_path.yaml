# The paper's ablation, row 2: with the dual-path module.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: false
  downward: false
  upward: false
  deep_supervision: false
