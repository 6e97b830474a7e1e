"""`imgbuild run`: a training job, watched from its checks to its last line."""
