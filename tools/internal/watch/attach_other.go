//go:build !linux

package watch

import "errors"

func attach(*options, func(string, ...any)) (source, error) {
	return nil, errors.New("watching other processes needs Linux")
}
