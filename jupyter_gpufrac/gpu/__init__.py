"""All that touches a driver: NVML here, and libcuda only in helper processes."""
