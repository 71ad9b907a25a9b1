// Judge gives Apogee's verdicts to the differential test in compat/sql92, which is in another
// module and describes the protocol.
package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/apogee/apogee/internal/broker/filter/sql92"
	"github.com/apogee/apogee/internal/message"
)

func main() {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	var messages []message.Properties
	for line := range strings.Lines(string(input)) {
		data, err := hex.DecodeString(strings.TrimSpace(line[1:]))
		if err != nil {
			log.Fatal(err)
		}
		if line[0] == 'M' {
			messages = append(messages, data)
		} else {
			fmt.Println(verdict(string(data), messages))
		}
	}
}

func verdict(filter string, messages []message.Properties) string {
	prog, err := sql92.Compile(filter)
	if err != nil {
		return fmt.Sprintf("refused %x", err.Error())
	}
	matches := make([]byte, len(messages))
	for i, m := range messages {
		matches[i] = '0'
		if prog.Matches(m) {
			matches[i] = '1'
		}
	}
	return string(matches) + " "
}
