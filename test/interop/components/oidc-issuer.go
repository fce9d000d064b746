//go:build ignore

// Command oidc-issuer serves oauth2-proxy's mockoidc at the address given, with a new key
// on each start. Every login is that of one user, who is in the group with the id 0760.
package main

import (
	"crypto/rand"
	"crypto/rsa"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/oauth2-proxy/mockoidc"
)

func main() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		log.Fatal(err)
	}
	issuer, err := mockoidc.NewServer(key)
	if err != nil {
		log.Fatal(err)
	}
	issuer.ClientID, issuer.ClientSecret = "bergway", "issuer-secret"
	err = issuer.AddMiddleware(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == mockoidc.AuthorizationEndpoint {
				issuer.QueueUser(&mockoidc.MockUser{Subject: "17", PreferredUsername: "investigator", Groups: []string{"0760"}})
			}
			next.ServeHTTP(w, r)
		})
	})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if err := issuer.Start(listener, nil); err != nil {
		log.Fatal(err)
	}
	select {}
}
