// The effects. Each names the capability that it needs.

package anchorite

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"unicode/utf8"
)

// ErrMissing means that there is no such object or collection.
var ErrMissing = errors.New("there is no such object or collection")

// Get (fs.read) returns a value, or ErrMissing.
func Get(collection, key string) ([]byte, error) {
	return answer(func() int32 { return storeGet(collection, key) })
}

// List (fs.read) returns up to 1,000 keys after after, in byte order. Start with "".
func List(collection, after string) ([]string, error) {
	return decode[[]string](func() int32 { return storeList(collection, after) })
}

// Scan (fs.read) calls visit for each object with from <= key < before, in byte order, until that
// returns an error. An empty before is no bound. Each 2 MiB is one effect.
func Scan(collection, from, before string, visit func(key string, value []byte) error) error {
	for {
		page, err := answer(func() int32 { return storeScan(collection, from, before) })
		if err != nil {
			return err
		}
		field := func() []byte {
			end := 4 + binary.LittleEndian.Uint32(page)
			taken := page[4:end:end]
			page = page[end:]
			return taken
		}
		from = string(field())
		for len(page) > 0 {
			if err := visit(string(field()), field()); err != nil {
				return err
			}
		}
		if from == "" {
			return nil
		}
	}
}

// Put (fs.write.rev) stages a write, which commits when the call succeeds.
func Put(collection, key string, value []byte) error {
	return check(func() int32 { return storePut(collection, key, view(value)) })
}

// Delete (fs.write.rev) stages a deletion, which commits when the call succeeds.
func Delete(collection, key string) error {
	return check(func() int32 { return storeDelete(collection, key) })
}

// Overwrite (fs.write.irrev) writes at once, with no undo.
func Overwrite(collection, key string, value []byte) error {
	return check(func() int32 { return storeOverwrite(collection, key, view(value)) })
}

// Erase (fs.write.irrev) deletes at once, and purges the key's undo history.
func Erase(collection, key string) error {
	return check(func() int32 { return storeErase(collection, key) })
}

// Release (fs.write.irrev) overwrites below the cell's label, once an approver declassifies the value.
func Release(collection, key string, value []byte) error {
	return check(func() int32 { return storeRelease(collection, key, view(value)) })
}

// CreateCollection (mutate.schema) creates a member of a family that the project declares.
func CreateCollection(collection string) error {
	return check(func() int32 { return collectionCreate(collection) })
}

// DropCollection (mutate.schema) drops such a member.
func DropCollection(collection string) error {
	return check(func() int32 { return collectionDrop(collection) })
}

// Request is an HTTPS request. The gateway adds the host and the credential.
type Request struct {
	Method  string            `json:"method,omitempty"` // GET if empty
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    string            `json:"body"`
}

// Response is a reply, of any status.
type Response struct {
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`     // by name, in lower case
	Body    string            `json:"body"`        // if it is text
	Binary  []byte            `json:"body_base64"` // if it is not
}

// Fetch (net.egress) sends a request.
func Fetch(destination string, request Request) (Response, error) {
	// encoding/json would send U+FFFD for each bad byte.
	if !utf8.ValidString(request.Path) || !utf8.ValidString(request.Body) {
		return Response{}, errors.New("a request's path and body must be UTF-8")
	}
	text, err := marshal(request)
	if err != nil {
		return Response{}, err
	}
	return decode[Response](func() int32 { return netFetch(destination, view(text)) })
}

// Invoke (tool.invoke) calls a tool in the same cell, and returns its output.
func Invoke(tool string, arguments any) ([]byte, error) {
	text, err := marshal(arguments)
	if err != nil {
		return nil, err
	}
	return answer(func() int32 { return toolInvoke(tool, view(text)) })
}

// Spawn (spawn.proc) starts a tool in the background.
func Spawn(tool string, arguments any) error {
	text, err := marshal(arguments)
	if err != nil {
		return err
	}
	return check(func() int32 { return toolSpawn(tool, view(text)) })
}

// Publish (publish) posts body, and returns the reply's body. A status other than 2xx is an error.
func Publish(destination string, body []byte) ([]byte, error) {
	return answer(func() int32 { return sinkPublish(destination, view(body)) })
}

// Pay (pay) pays from the cell's budget, and returns the reply's body. amount must be above zero.
func Pay(destination string, amount int64, memo string) ([]byte, error) {
	return answer(func() int32 { return sinkPay(destination, amount, memo) })
}

func check(effect func() int32) error {
	_, err := answer(effect)
	return err
}

func decode[T any](effect func() int32) (value T, err error) {
	text, err := answer(effect)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}
