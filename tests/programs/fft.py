"""A long convolution and a spectrogram through cuFFT."""

import torch
from loop import mean_square, train, weights

signal, taps = torch.randn(4, 256).cuda(), weights(256)
window = torch.hann_window(64, device="cuda")


def loss():
    filtered = torch.fft.irfft(torch.fft.rfft(signal) * torch.fft.rfft(taps)) / 64
    spectrogram = torch.stft(filtered, 64, window=window, return_complex=True)
    return mean_square(torch.view_as_real(torch.fft.fft2(spectrogram, norm="ortho")))


train([taps], loss)
