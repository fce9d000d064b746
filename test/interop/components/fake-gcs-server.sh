need go
GOBIN=$dest go install github.com/fsouza/fake-gcs-server@v1.56.1
expose fake-gcs-server
