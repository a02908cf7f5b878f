package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

// outputFlag is -o for commands that print either a table or JSON.
type outputFlag struct{ json bool }

func (o *outputFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "Output format: json")
}

func (o *outputFlag) Type() string { return "format" }

func (o *outputFlag) String() string {
	if o.json {
		return "json"
	}
	return ""
}

func (o *outputFlag) Set(format string) error {
	if format != "json" {
		return errors.New("the only format is json")
	}
	o.json = true
	return nil
}

// printJSON also escapes the control characters beyond ASCII, which JSON allows
// as they are and on which some terminals act.
func printJSON[T any](out io.Writer, value T) error {
	var text, escaped strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range text.String() {
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	_, err := io.WriteString(out, escaped.String())
	return err
}
