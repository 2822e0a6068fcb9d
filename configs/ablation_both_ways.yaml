# The paper's ablation, row 6: with messages both ways.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: true
  context: true
  downward: true
  upward: true
  deep_supervision: false
