"""Prints the driver's version of CUDA and the newest GPU's architecture, such as "13000 86".

It fails where there is no driver, or no GPU that the driver can use.
"""

import ctypes
import sys

LIBRARIES = ("libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1")
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76


def open_driver() -> ctypes.CDLL:
    for name in LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            pass
    sys.exit(1)


def main() -> None:
    driver = open_driver()

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if driver[function](ctypes.byref(answer), *arguments) != 0:
            sys.exit(1)
        return answer.value

    def architecture(device: int) -> int:
        major = ask("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MAJOR, device)
        return 10 * major + ask("cuDeviceGetAttribute", COMPUTE_CAPABILITY_MINOR, device)

    if driver.cuInit(0) != 0 or (count := ask("cuDeviceGetCount")) == 0:
        sys.exit(1)
    newest = max(architecture(ask("cuDeviceGet", index)) for index in range(count))
    print(ask("cuDriverGetVersion"), newest)


if __name__ == "__main__":
    main()
