conda_packages shellcheck=0.11.0
expose bin/shellcheck
