# The shipped weights' network, to be trained from scratch. It is a pruned `medium`.
segmenter:
  _target_: atriumseg.network.AtriumNet
  widths: [32, 64, 96, 128, 192]
  channels: 16
  context_channels: 16
  first_context_level: 2
  subpixel: true
