package chart

import (
	"math"
	"strconv"
)

// An axis gives each value its place in the picture.
type axis struct {
	place func(value float64) float64
	ticks []tick
}

type tick struct {
	value float64
	label string
}

// linearAxis lays the values from least to most between start and end, and marks round numbers.
func linearAxis(least, most, start, end float64) axis {
	if least == most {
		most += max(1, math.Abs(most))
	}
	a := axis{place: func(v float64) float64 { return start + (end-start)*(v-least)/(most-least) }}
	const mostSteps = 8
	power := math.Floor(math.Log10((most - least) / mostSteps))
	step := math.Pow(10, power)
	switch smallest := (most - least) / mostSteps / step; {
	case smallest > 5:
		step, power = 10*step, power+1
	case smallest > 2:
		step *= 5
	case smallest > 1:
		step *= 2
	}
	for n := range mostSteps + 1 {
		if v := (math.Ceil(least/step) + float64(n)) * step; v <= most {
			a.ticks = append(a.ticks, tick{v, strconv.FormatFloat(v, 'f', max(0, int(-power)), 64)})
		}
	}
	return a
}

// sizeAxis is logarithmic, and marks the powers of four. An empty message lies where one byte does.
func sizeAxis(least, most, start, end float64) axis {
	log := func(size float64) float64 { return math.Log2(max(size, 1)) }
	from, to := log(least)-1, log(most)+1
	a := axis{place: func(size float64) float64 { return start + (end-start)*(log(size)-from)/(to-from) }}
	units := []string{"", "k", "m", "g"}
	for power := 0; power < 10*len(units) && float64(power) <= to; power += 2 {
		if float64(power) >= from {
			a.ticks = append(a.ticks, tick{math.Ldexp(1, power), strconv.Itoa(1<<(power%10)) + units[power/10]})
		}
	}
	return a
}
