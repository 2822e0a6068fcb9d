# The paper's ablation, row 7: with deep supervision, which is the full method.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: true
  downward: true
  upward: true
  deep_supervision: true
