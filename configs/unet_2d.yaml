# A baseline: MONAI's residual 2D U-Net, with the default's widths and input slices.
segmenter:
  _target_: atriumseg.network.UNet2D
