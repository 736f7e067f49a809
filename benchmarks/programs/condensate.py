"""A quantum gas in a trap, by split steps: complex arithmetic between Fourier transforms."""

import numpy as np


def main(steps: int = 400) -> float:
    line = np.linspace(-8, 8, 128, endpoint=False)
    x, y = np.meshgrid(line, line)
    k = 2 * np.pi * np.fft.fftfreq(128, 16 / 128)
    drift = np.exp(-0.5j * 0.002 * (k[:, None] ** 2 + k[None, :] ** 2))
    trap = 0.5 * (x**2 + 1.5 * y**2)
    psi = (x + 1j * y) * np.exp(-0.5 * ((x - 1) ** 2 + y**2))
    for _ in range(steps):
        psi = psi * np.exp(-0.002j * (trap + 5 * np.abs(psi) ** 2))
        psi = np.fft.ifft2(drift * np.fft.fft2(psi))
        psi /= np.sqrt(np.mean(psi.real**2 + psi.imag**2))
    return float(np.mean(trap * np.abs(psi) ** 2))


if __name__ == "__main__":
    print(main())
