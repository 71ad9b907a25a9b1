package topic

import (
	"errors"
	"strconv"
)

// rateAttribute is a topic's quota of messages a second, on each broker group. 0 is none.
const rateAttribute = "send.rate"

func parseRate(text string) (int, error) {
	rate, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, errors.New("it must be a whole number of messages a second, or 0 for no quota")
	}
	return int(rate), nil
}

func checkRate(name, value string) (err error) {
	if name == rateAttribute {
		_, err = parseRate(value)
	}
	return err
}

// SendRate returns the topic's quota, or 0.
func (c *Config) SendRate() (rate int) {
	if text, set := c.Attributes[rateAttribute]; set {
		rate, _ = parseRate(text) // it has been checked
	}
	return rate
}
