// Package printable makes text from others safe to show in a terminal.
package printable

import (
	"strings"
	"unicode"
)

// Line keeps text, such as an agent's message or a claim quoted in an error, on
// one line and out of the terminal's controls.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
