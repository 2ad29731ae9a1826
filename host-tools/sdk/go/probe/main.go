// A tool for the SDK's tests, which asks for the effect that its arguments name.
package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"local/tool/anchorite"
)

type place struct {
	Target string `json:"target"`
	Key    string `json:"key"`
}

// shapes is here for its schema.
type shapes struct {
	Flag    bool
	Small   uint8           `json:"small,omitzero" maximum:"9"`
	Quoted  int             `json:"quoted,string,omitempty"`
	Pair    [2]float32      `json:"pair,omitzero"`
	Bytes   []byte          `json:"bytes,omitempty"`
	Counts  map[string]int  `json:"counts,omitempty"`
	When    time.Time       `json:"when,omitzero" format:"date-time"`
	Raw     json.RawMessage `json:"raw,omitempty"`
	More    []shapes        `json:"more,omitempty"`
	Skipped int             `json:"-"`
}

type arguments struct {
	place
	Op     string  `json:"op"`
	Value  string  `json:"value"`
	Amount uint32  `json:"amount,omitempty"`
	Shapes *shapes `json:"shapes"`
}

func main() {
	anchorite.Run("Asks for one effect.", probe)
}

func probe(given arguments) (string, error) {
	target, key, value := given.Target, given.Key, []byte(given.Value)
	inner := map[string]string{"text": given.Value}
	switch given.Op {
	case "get":
		found, err := anchorite.Get(target, key)
		if errors.Is(err, anchorite.ErrMissing) {
			return "missing", nil
		}
		return string(found), err
	case "list":
		keys, err := anchorite.List(target, key)
		return strings.Join(keys, " "), err
	case "scan":
		seen := ""
		err := anchorite.Scan(target, key, "~", func(key string, value []byte) error {
			seen += key + "=" + string(value) + ";"
			return nil
		})
		return seen, err
	case "put":
		return "done", anchorite.Put(target, key, value)
	case "delete":
		return "done", anchorite.Delete(target, key)
	case "overwrite":
		return "done", anchorite.Overwrite(target, key, value)
	case "erase":
		return "done", anchorite.Erase(target, key)
	case "release":
		return "done", anchorite.Release(target, key, value)
	case "create":
		return "done", anchorite.CreateCollection(target)
	case "drop":
		return "done", anchorite.DropCollection(target)
	case "invoke":
		return text(anchorite.Invoke(target, inner))
	case "spawn":
		return "done", anchorite.Spawn(target, inner)
	case "publish":
		return text(anchorite.Publish(target, value))
	case "pay":
		return text(anchorite.Pay(target, int64(given.Amount), given.Value))
	case "fetch":
		headers := map[string]string{"accept": "text/plain"}
		request := anchorite.Request{Method: "POST", Path: key, Headers: headers, Body: given.Value}
		reply, err := anchorite.Fetch(target, request)
		return fmt.Sprintf("%d %s %s", reply.Status, reply.Headers["etag"], reply.Body), err
	case "binding":
		if bound, found := anchorite.Binding(key); found {
			return bound, nil
		}
		return "missing", nil
	case "world":
		return fmt.Sprintf("%d %s", time.Now().Unix(), rand.Text()), nil
	}
	panic("no such op")
}

func text(bytes []byte, err error) (string, error) { return string(bytes), err }
