// A leaf as the JSON that Portero shows for it, from a schema of its own.
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

type object = map[string]any

// A field of proto/record.proto, under its name in JSON. Its form is one of the words in value(),
// the names of an enum's values, or a message. A message with no name is merged into its parent.
type field struct {
	name, form string
	message    schema
	repeated   bool
}
type schema map[protowire.Number]field

func one(name, form string) field { return field{name: name, form: form} }

var trigger = schema{1: one("source", "text"), 2: one("sha256", "hex"), 3: one("offset", "number"),
	4: one("length", "number"), 5: one("excerpt_sha256", "hex"),
	6: one("basis", "unknown mentioned suspected injection"),
	7: {name: "signs", form: "text", repeated: true}, 8: one("origin", "- user content model"),
	55: one("part_offset", "number"), 57: one("hash_only", "bool"), 58: one("tool_call", "text")}

var file = schema{1: one("type", "text"), 2: one("mode", "number"), 3: one("size", "number"),
	4: one("sha256", "hex")}

var change = schema{1: one("path", "text"), 2: {name: "before", message: file},
	3: {name: "after", message: file}, 4: one("guarded", "bool")}

var part = schema{
	1: one("role", "unknown system user model thinking tool_call tool_result settings other"),
	2: one("sha256", "hex"), 3: one("gzip_sha256", "hex"), 4: one("length", "number"),
	5: one("tool_call", "text"), 6: one("tool_name", "text"), 7: one("kept", "bool")}

var record = schema{1: one("v", "number"), 2: one("seq", "number"), 3: one("time", "time"),
	4: one("run", "text"), 5: one("agent", "text"),
	6: one("kind", "unknown attempt start end result repeat gap revoke prune "+
		"allow exec changes apply undo discard turn cause secret token key restore"),
	7: one("ref", "number"), 8: one("tool", "text"), 9: one("arg", "text"), 10: one("target", "text"),
	11: one("outcome", "- allowed out_of_scope not_granted forbidden pending "+
		"approved rejected expired over_limit revoked invalid"),
	12: one("rule", "text"), 13: one("approver", "text"), 14: one("via", "- broker proxy witness"),
	90: one("reason", "text"), 91: one("requester", "text"), 92: one("profile", "text"),
	93: one("uid", "number"),
	15: one("exe", "text"), 16: one("strength", "- enforced watched"), 17: one("probe", "bool"),
	18: {name: "trigger", message: trigger}, 19: {name: "candidates", message: trigger, repeated: true},
	20: one("request_sha256", "hex"), 21: one("jail", "text"), 22: one("count", "number"),
	23: {message: schema{1: one("grant", "json"), 2: one("grant_sha256", "hex"),
		3: {name: "argv", form: "text", repeated: true}, 4: one("uid", "number"),
		5: one("cwd", "text"), 6: one("home", "text"),
		100: one("site_sha256", "hex")}},
	24: {message: schema{1: one("status", "number"), 2: one("bytes", "number"),
		3: one("error", "text"), 4: one("note", "text"), 5: one("sha256", "hex"),
		6: one("sent_bytes", "number"), 7: one("sent_sha256", "hex"), 65: one("kept_sha256", "hex")}},
	25: {name: "truncated", repeated: true,
		message: schema{1: one("field", "text"), 2: one("length", "number"), 3: one("sha256", "hex")}},
	26: one("turn", "number"), 27: one("tool_call", "text"), 28: one("op", "text"),
	29: one("sha256", "hex"), 50: one("from", "text"),
	85: one("parent", "text"), 86: one("started_by", "number"), 87: one("delegated", "text"),
	40: one("", "unshown"),
	55: one("tied_by", "text"), 56: one("unexamined", "text"), 57: one("snapshot_sha256", "hex"),
	65: {message: schema{1: one("api", "text"), 2: one("model", "text"),
		3: {name: "request", message: part, repeated: true},
		4: {name: "reply", message: part, repeated: true},
		5: one("problem", "text"), 6: one("private", "bool")}},
	41: {message: schema{1: one("records_through", "number"), 2: one("content_through", "number"),
		3: one("uid", "number")}},
	42: {message: schema{1: {name: "changes", message: change, repeated: true},
		2: one("first", "number"), 3: one("paths", "number"), 4: one("staged", "bool"),
		5: one("uid", "number"), 6: one("since", "number")}}}

// Go would read every lone surrogate as U+FFFD. On both sides, a byte that is not UTF-8 becomes
// this noncharacter and two hexadecimal digits instead.
const stray = "\U0010ffff"

var escapes = regexp.MustCompile(`\\\\|\\ud[89ab]..\\ud[c-f]..|\\udc..`)

func text(raw []byte) string {
	var out strings.Builder
	for size := 0; len(raw) > 0; raw = raw[size:] {
		var character rune
		if character, size = utf8.DecodeRune(raw); character == utf8.RuneError && size == 1 {
			fmt.Fprintf(&out, "%s%02x", stray, raw[0])
		} else {
			out.WriteRune(character)
		}
	}
	return out.String()
}

// One JSON value. A name that stands twice could be read either way, so it is refused.
func parse(input *json.Decoder) any {
	switch token := must(input.Token()); token {
	case json.Delim('{'):
		members := object{}
		for input.More() {
			name := must(input.Token()).(string)
			if _, twice := members[name]; twice {
				log.Fatalf("%q stands twice", name)
			}
			members[name] = parse(input)
		}
		must(input.Token())
		return members
	case json.Delim('['):
		items := []any{}
		for input.More() {
			items = append(items, parse(input))
		}
		must(input.Token())
		return items
	default:
		return token
	}
}

func parseJSON(raw []byte) any {
	input := json.NewDecoder(bytes.NewReader(escapes.ReplaceAllFunc(raw, func(escape []byte) []byte {
		if len(escape) == len(`\udc80`) {
			return append([]byte(stray), escape[4:]...)
		}
		return escape
	})))
	input.UseNumber()
	return parse(input)
}

func value(form string, number uint64, raw []byte) any {
	switch form {
	case "number":
		return json.Number(strconv.FormatInt(int64(number), 10))
	case "bool":
		return number != 0
	case "time":
		return time.Unix(0, int64(number)).UTC().Format("2006-01-02T15:04:05.000000Z")
	case "hex":
		return hex.EncodeToString(raw)
	case "json":
		if json.Valid(raw) {
			return parseJSON(raw)
		}
		return text(raw)
	case "text":
		return text(raw)
	}
	return strings.Fields(form)[number]
}

func kindOfChange(path object) string {
	if path["before"] == nil {
		return "added"
	} else if path["after"] == nil {
		return "deleted"
	}
	return "modified"
}

func decode(leaf []byte, fields schema, into object) object {
	for len(leaf) > 0 {
		number, wireType, size := protowire.ConsumeField(leaf)
		must(0, protowire.ParseError(size))
		body := leaf[protowire.SizeTag(number):size]
		leaf = leaf[size:]
		integer, _ := protowire.ConsumeVarint(body)
		if wireType == protowire.BytesType {
			body, _ = protowire.ConsumeBytes(body)
		}

		var decoded any
		switch known, found := fields[number]; {
		case !found:
			log.Fatalf("field %d is of a later release", number)
		case known.form == "unshown":
		case known.name == "":
			decode(body, known.message, into)
		case known.message != nil:
			inner := decode(body, known.message, object{})
			if known.name == "changes" {
				inner["change"] = kindOfChange(inner)
			}
			decoded = inner
		default:
			decoded = value(known.form, integer, body)
		}
		if known := fields[number]; known.repeated {
			earlier, _ := into[known.name].([]any)
			into[known.name] = append(earlier, decoded)
		} else if decoded != nil {
			into[known.name] = decoded
		}
	}
	return into
}

func (fields schema) has(name string) bool {
	for _, known := range fields {
		if known.name == name && name != "" || known.message.has(name) {
			return true
		}
	}
	return false
}

// A leaf leaves out what is zero or empty, and a record may spell that out, under a known name.
func dropEmpty(members object) object {
	for name, member := range members {
		if inner, isObject := member.(object); isObject && name != "grant" {
			dropEmpty(inner)
		} else if list, isList := member.([]any); isList && len(list) == 0 || member == nil ||
			member == any("") || member == any(false) || member == any(json.Number("0")) {
			if record.has(name) || name == "excerpt" { // which is a blob, and null here
				delete(members, name)
			}
		} else if name == "changes" || name == "request" || name == "reply" {
			for _, path := range list {
				dropEmpty(path.(object))
			}
		}
	}
	return members
}
