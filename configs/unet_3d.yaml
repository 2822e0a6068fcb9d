# A baseline: MONAI's residual 3D U-Net, with the default's widths, on slabs of 16 slices.
segmenter:
  _target_: atriumseg.network.UNet3D
