package limits

// MaxNesting bounds the objects and lists within each other in a manifest.
const MaxNesting = 200

// TooDeep reports whether valid JSON nests deeper than MaxNesting.
func TooDeep(document []byte) bool {
	depth, inString := 0, false
	for i := 0; i < len(document) && depth <= MaxNesting; i++ {
		switch c := document[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > MaxNesting
}
