// Package work holds the types of the data path that belong to no vendor: requests,
// completions, and the errors that refuse a request. Every provider speaks them.
// Package uverbs gives the same types its own names, so a program need not import this one.
package work

import "fmt"

func nameIn[T ~uint8](names map[T]string, code T) string {
	if name, ok := names[code]; ok {
		return name
	}
	return fmt.Sprintf("unknown(%#02x)", uint8(code))
}
