# A wide network with strong augmentation. It needs a long run, and so a GPU.
segmenter:
  _target_: atriumseg.network.AtriumNet
  widths: [48, 64, 96, 128, 192]
  channels: 32
  dropout: 15
  subpixel: true
batch_size: 32
spoil: true
strong: true
val_interval: 100
