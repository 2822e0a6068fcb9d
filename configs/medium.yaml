# The network of `large`, with narrower context branches and no dropout.
segmenter:
  _target_: atriumseg.network.AtriumNet
  widths: [48, 64, 96, 128, 192]
  channels: 32
  context_channels: 16
  subpixel: true
