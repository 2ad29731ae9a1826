// An ordinary program, with no SDK, for the tests: it counts words in several goroutines.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strings"
	"sync"
	"time"
)

func main() {
	var given struct{ Texts []string }
	if err := json.NewDecoder(os.Stdin).Decode(&given); err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	var workers sync.WaitGroup
	counts := make(chan int, len(given.Texts))
	for index, text := range given.Texts {
		workers.Add(1)
		go func() {
			defer workers.Done()
			time.Sleep(time.Duration(len(given.Texts)-index) * time.Minute)
			counts <- len(strings.Fields(text))
		}()
	}
	workers.Wait()
	close(counts)
	deadline, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	<-deadline.Done()

	var words []int
	for count := range counts {
		words = append(words, count)
	}
	result := map[string]any{"words": words, "minutes": int(time.Since(start).Minutes())}
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}
