crop_centre: body
locator:
  _target_: atriumseg.network.AtriumNet
  channels: 16
  context: false
  deep_supervision: false
  downward: false
  dual_path: true
  slices: 5
  stride: 2
  upward: false
  widths: [32, 48, 64, 64, 96]
segmenter:
  _target_: atriumseg.network.AtriumNet
  channels: 16
  context: true
  context_channels: 16
  deep_supervision: true
  downward: true
  dual_path: true
  first_context_level: 2
  slices: 5
  stride: 2
  subpixel: true
  upward: true
  widths: [32, 64, 96, 128, 192]
