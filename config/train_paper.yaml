# HSTR-Net's published recipe:
#   hstr train --config config/train_paper.yaml --data vimeo_septuplet --out runs/paper
# Add --variant b, i, d or interp for the other networks, and --weights to fine-tune.
model: hstrnet
loss: l1
crop: 128
rotation: 10  # degrees, either way
flip: 0.2
gap: 1  # the previous or the next frame is the reference, with equal odds
epochs: 62
rate: 1e-5
decay: 0  # the rate stays constant

# These two are this project's choice.
optimizer: adam
batch: 16
