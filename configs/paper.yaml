# The network and protocol of Du et al. 2020: whole single slices at full width, and no locator.
segmenter:
  _target_: atriumseg.network.AtriumNet
  slices: 1
  widths: [32, 64, 128, 256, 256]
  channels: 64
  stride: 1
locator: null
crop_centre: image
batch_size: 4
learning_rate: 1.0e-6
muon: false
decay: false
weight_decay: 0
l2: 0.0005
