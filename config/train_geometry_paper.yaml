# The first stage of Zou, Xu and Okatani's recipe. Add --data, with RealMCVSR or CameraFusion.
# The number of steps and the batch are this project's choices.
model: geometry
optimizer: adam
rate: 2.0e-4
schedule: cosine
decay: 1
loss: contextual  # reconstruction and fidelity. The paper's own figures use l1.
crop: 256
batch: 8
steps: 200000
