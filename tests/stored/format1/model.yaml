crop_centre: body
locator:
  _target_: atriumseg.network.AtriumNet
  channels: 4
  context: false
  deep_supervision: false
  downward: false
  dual_path: true
  slices: 5
  stride: 2
  upward: false
  widths: [4]
segmenter:
  _target_: atriumseg.network.AtriumNet
  channels: 4
  context: false
  deep_supervision: false
  downward: false
  dual_path: false
  slices: 5
  stride: 2
  upward: false
  widths: [4, 4]
