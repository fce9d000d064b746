need go
GOBIN=$dest go install gotest.tools/gotestsum@v1.13.0
expose gotestsum
