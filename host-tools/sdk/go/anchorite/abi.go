// The imports of the module "anchorite". Go passes a string as a pointer and a length.

package anchorite

import (
	"errors"
	"sync"
	"unsafe"
)

// turn is held from an effect until its answer has been read, since the sandbox holds only one.
var turn sync.Mutex

func answer(effect func() int32) ([]byte, error) {
	turn.Lock()
	defer turn.Unlock()
	status := effect()
	if status == -1 {
		return nil, ErrMissing
	}
	held := make([]byte, answerRead(nil, 0))
	answerRead(unsafe.SliceData(held), uint32(len(held)))
	if status < 0 {
		return nil, errors.New(string(held))
	}
	return held, nil
}

// view spares a copy of bytes that the sandbox only reads.
func view(bytes []byte) string { return unsafe.String(unsafe.SliceData(bytes), len(bytes)) }

//go:wasmimport anchorite answer_read
func answerRead(place *byte, length uint32) int32

//go:wasmimport anchorite store_get
func storeGet(collection, key string) int32

//go:wasmimport anchorite store_list
func storeList(collection, after string) int32

//go:wasmimport anchorite store_scan
func storeScan(collection, from, before string) int32

//go:wasmimport anchorite store_put
func storePut(collection, key, value string) int32

//go:wasmimport anchorite store_delete
func storeDelete(collection, key string) int32

//go:wasmimport anchorite store_overwrite
func storeOverwrite(collection, key, value string) int32

//go:wasmimport anchorite store_erase
func storeErase(collection, key string) int32

//go:wasmimport anchorite store_release
func storeRelease(collection, key, value string) int32

//go:wasmimport anchorite net_fetch
func netFetch(destination, request string) int32

//go:wasmimport anchorite tool_invoke
func toolInvoke(tool, arguments string) int32

//go:wasmimport anchorite tool_spawn
func toolSpawn(tool, arguments string) int32

//go:wasmimport anchorite sink_publish
func sinkPublish(destination, body string) int32

//go:wasmimport anchorite sink_pay
func sinkPay(destination string, amount int64, memo string) int32

//go:wasmimport anchorite collection_create
func collectionCreate(collection string) int32

//go:wasmimport anchorite collection_drop
func collectionDrop(collection string) int32
