"""Images, homographies, blur, flow, frames and the weights file: what all other folders use."""
