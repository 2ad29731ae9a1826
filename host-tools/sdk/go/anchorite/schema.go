// The JSON Schema of what encoding/json reads into a type.

package anchorite

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

type object = map[string]any

// schemaOf allows anything where a type holds itself. outer lists the types around t.
func schemaOf(t reflect.Type, outer []reflect.Type) object {
	if slices.Contains(outer, t) {
		return object{}
	}
	outer = append(outer, t)
	switch zero, pointer := reflect.Zero(t), reflect.PointerTo(t); {
	case t.Kind() == reflect.Pointer:
		return object{"anyOf": []object{schemaOf(t.Elem(), outer), {"type": "null"}}}
	case pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return object{"type": "string"}
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
		return object{}
	case t == reflect.TypeFor[json.Number](), zero.CanFloat():
		return object{"type": "number"}
	case zero.CanInt():
		return object{"type": "integer"}
	case zero.CanUint():
		return object{"type": "integer", "minimum": 0}
	}
	switch t.Kind() {
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.String:
		return object{"type": "string"}
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return object{"type": "string", "contentEncoding": "base64"}
		}
		return object{"type": "array", "items": schemaOf(t.Elem(), outer)}
	case reflect.Array:
		items := schemaOf(t.Elem(), outer)
		return object{"type": "array", "items": items, "minItems": t.Len(), "maxItems": t.Len()}
	case reflect.Map:
		return object{"type": "object", "additionalProperties": schemaOf(t.Elem(), outer)}
	case reflect.Struct:
		properties, required := fields(t, outer)
		return object{
			"type":                 "object",
			"properties":           properties,
			"required":             required,
			"additionalProperties": false,
		}
	}
	return object{}
}

func fields(t reflect.Type, outer []reflect.Type) (object, []string) {
	properties, required := object{}, []string{}
	var embedded []reflect.Type
	for index := range t.NumField() {
		field := t.Field(index)
		tag := strings.Split(field.Tag.Get("json"), ",")
		has := func(option string) bool { return slices.Contains(tag[1:], option) }
		inner := field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if field.Anonymous && tag[0] == "" && inner.Kind() == reflect.Struct {
			if !slices.Contains(outer, inner) {
				embedded = append(embedded, inner)
			}
		} else if field.IsExported() && field.Tag.Get("json") != "-" {
			name, schema := cmp.Or(tag[0], field.Name), schemaOf(field.Type, outer)
			if has("string") {
				schema = object{"type": "string"}
			}
			properties[name] = annotate(schema, field.Tag)
			if inner == field.Type && !has("omitempty") && !has("omitzero") {
				required = append(required, name)
			}
		}
	}
	// A struct's own fields hide those of the structs that it embeds.
	for _, inner := range embedded {
		promoted, needed := fields(inner, append(outer, inner))
		for name, schema := range promoted {
			if properties[name] == nil {
				properties[name] = schema
				if slices.Contains(needed, name) {
					required = append(required, name)
				}
			}
		}
	}
	slices.Sort(required)
	return properties, required
}

func annotate(schema object, tag reflect.StructTag) object {
	for _, keyword := range []string{"description", "format", "pattern"} {
		if text, ok := tag.Lookup(keyword); ok {
			schema[keyword] = text
		}
	}
	for _, keyword := range strings.Fields("minimum maximum minLength maxLength minItems maxItems") {
		if number, ok := tag.Lookup(keyword); ok {
			schema[keyword] = json.Number(number)
		}
	}
	return schema
}
