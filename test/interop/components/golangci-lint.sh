conda_packages golangci-lint=2.12.2
expose bin/golangci-lint
