// Package anchorite gives an Anchorite tool typed arguments and effects.
//
// A module imports only the effects that its code can reach, so its manifest needs no others.
// A tool never sees a refusal: if the gate refuses an effect, the call ends there.
package anchorite

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"reflect"
	"strings"
)

// Run calls tool with the call's arguments, and prints its result: a string as it is, and anything
// else as JSON. An error fails the call, and the agent sees its text.
//
// `anchorite tool add` puts description and the schema of A in the manifest. A field is required
// unless it is a pointer or has omitempty or omitzero. These tags become keywords of its schema:
// description, format, pattern, minimum, maximum, minLength, maxLength, minItems and maxItems.
func Run[A, R any](description string, tool func(A) (R, error)) {
	output, err := call(description, tool)
	if err != nil {
		os.Stderr.WriteString(err.Error())
		os.Exit(1)
	}
	os.Stdout.Write(output)
}

// Binding gives what the call's cell is bound to, as in Binding("customer"), and whether it has
// that binding. No agent can change it.
func Binding(name string) (string, bool) {
	return os.LookupEnv("ANCHORITE_BINDING_" + strings.ToUpper(name))
}

func call[A, R any](description string, tool func(A) (R, error)) ([]byte, error) {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return nil, err
	}
	if len(input) == 0 {
		return marshal(struct {
			Version     int    `json:"version"`
			Description string `json:"description"`
			Schema      object `json:"schema"`
		}{1, description, schemaOf(reflect.TypeFor[A](), nil)})
	}
	var arguments A
	if err := json.Unmarshal(input, &arguments); err != nil {
		return nil, err
	}
	result, err := tool(arguments)
	if err != nil {
		return nil, err
	}
	if text, ok := any(result).(string); ok {
		return []byte(text), nil
	}
	return marshal(result)
}

// marshal leaves <, > and & as they are, for agents and approvers to read.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
