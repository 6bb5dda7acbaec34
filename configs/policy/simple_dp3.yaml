# DP3 with its smaller U-Net.
defaults:
  - dp3
  - _self_

head:
  channels: [128, 256, 384]
  blocks: 1
