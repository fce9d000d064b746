need go
cp "$components/oidc-issuer.go" "$dest/main.go"
(
  cd "$dest" || exit
  go mod init issuer
  go get github.com/oauth2-proxy/mockoidc@v0.0.0-20261103160011-e06ed0b7cb7f
  go build -o oidc-issuer main.go
)
expose oidc-issuer
