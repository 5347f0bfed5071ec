package smconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	partitionsOption    = "partition_config_file"
	rootsOption         = "root_guid_file"
	usualPartitionsFile = "/etc/opensm/partitions.conf"
)

// Load is [Read] for a file, and also reads the partitions and the root switches
// that the file names. It looks for those beside the file too, so that a copy of
// /etc/opensm works. If path is itself a partitions.conf, Load reads it as one.
func Load(path string) (Config, []Warning, error) { return LoadWithPartitions(path, "") }

// LoadWithPartitions is [Load] with a partitions.conf that overrides the one in
// the opensm.conf, as "opensm -F path -P partitions" has. Either may be empty.
func LoadWithPartitions(path, partitions string) (Config, []Warning, error) {
	p := &parser{}
	if path != "" {
		text, err := loadText(path, "opensm.conf", maxFileSize)
		if err != nil {
			return Config{}, nil, err
		}
		p, err = parseConfig(text, path)
		switch {
		case err == nil:
		case isBlank(text):
			p = &parser{warnings: []Warning{{File: path, Line: 1, Text: "the file sets no option, so the defaults apply"}}}
		case errors.Is(err, ErrNotConfig) && partitions == "" && partitionRule.MatchString(text):
			p, partitions = &parser{}, path
		default:
			return Config{}, nil, err
		}
	}
	if err := p.loadRoots(); err != nil {
		return Config{}, nil, err
	}
	if partitions == "" {
		partitions = p.locate(partitionsOption, "every port is a full member of the default partition, and of no other")
	}
	warnings := p.sortedWarnings()
	if partitions == "" {
		return p.config, warnings, nil
	}
	file, err := os.Open(partitions)
	if err != nil {
		return Config{}, nil, err
	}
	defer file.Close()
	var more []Warning
	if p.config.Partitions, more, err = ReadPartitions(file, partitions); err != nil {
		return Config{}, nil, err
	}
	return p.config, append(warnings, more...), nil
}

func loadText(path, kind string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readText(file, path, kind, limit)
}

func isBlank(text string) bool {
	for range contentLines(text) {
		return false
	}
	return true
}

func (p *parser) loadRoots() error {
	if !slices.ContainsFunc(p.config.Routing.Engines, func(e Engine) bool { return e != MinHop }) {
		return nil
	}
	path := p.locate(rootsOption, "the routing engine guesses the roots")
	if path == "" {
		return nil
	}
	text, err := loadText(path, rootsOption, maxFileSize)
	if err == nil {
		p.config.Routing.Roots, err = parseRoots(text, path)
	}
	if err != nil {
		return fmt.Errorf("%s:%d: %s: %w", p.file, p.line, p.option, err)
	}
	return nil
}

// pathOf returns the file that an option names, if any, and has warnings blame that option.
func (p *parser) pathOf(option string) string {
	p.option, p.line = option, p.lines[option]
	if strings.EqualFold(p.paths[option], unset) {
		return ""
	}
	return p.paths[option]
}

// locate returns where the file that an option names is. If it is nowhere,
// the warning says what happens otherwise.
func (p *parser) locate(option, otherwise string) string {
	path := p.pathOf(option)
	if path == "" {
		return ""
	}
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return !errors.Is(err, fs.ErrNotExist)
	}
	folder := filepath.Dir(p.file)
	relative, beside := filepath.Join(folder, path), filepath.Join(folder, filepath.Base(path))
	switch {
	case !filepath.IsAbs(path) && exists(relative):
		return relative
	case exists(path):
		return path
	case exists(beside):
		p.warnf("%q does not exist, so %q is read in its place", path, beside)
		return beside
	case path != usualPartitionsFile:
		p.warnf("%q does not exist, so %s", path, otherwise)
	}
	return ""
}
