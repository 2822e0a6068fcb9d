# The paper's ablation, row 3: with multi-scale context as well.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: true
  downward: false
  upward: false
  deep_supervision: false
