# The paper's ablation, row 1: the plain path and the decoder alone.
segmenter:
  _target_: atriumseg.network.AtriumNet
  dual_path: false
  context: false
  downward: false
  upward: false
  deep_supervision: false
