conda_packages minio-server=2025.01.20.14.49.07
expose bin/minio
