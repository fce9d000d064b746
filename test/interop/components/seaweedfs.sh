conda_packages seaweedfs=4.18
expose bin/weed
