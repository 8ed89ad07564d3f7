// A small JSON API on net/http, for the recipes in ../your-service.md.
//
//	go build -o api api.go && ./api PORT [ROUNDS OF FURTHER WORK FOR EACH REQUEST]
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("give a port")
	}
	rounds := 0
	if len(os.Args) > 2 {
		var err error
		if rounds, err = strconv.Atoi(os.Args[2]); err != nil {
			log.Fatal(err)
		}
	}
	answer := func(response http.ResponseWriter, request *http.Request) {
		hash := uint32(len(request.URL.Path))
		for round := 0; round < rounds; round++ {
			hash = hash*31 ^ hash>>7
		}
		response.Header().Set("Content-Type", "application/json")
		// A failed write means that the client has gone.
		_ = json.NewEncoder(response).Encode(map[string]any{"path": request.URL.Path, "hash": hash})
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(answer)))
}
