// Package pagetest opens a page in headless Chromium, and drives it by the DevTools protocol.
package pagetest

import (
	"bufio"
	"context"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Browser is one tab. The test fails if its page loads anything, opens a dialog,
// throws an exception or breaks its own policy.
type Browser struct {
	t        *testing.T
	commands *os.File
	messages *bufio.Reader
	session  string
	lastID   int
	address  string // of the page
}

type object = map[string]any

type message struct {
	ID     int
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  json.RawMessage
}

// Start starts the chromium on PATH, with a window of 1600 by 1000, until the test ends.
func Start(t *testing.T) *Browser {
	b := &Browser{t: t}
	theirInput, commands, err := os.Pipe()
	b.check(err)
	messages, theirOutput, err := os.Pipe()
	b.check(err)
	b.commands, b.messages = commands, bufio.NewReader(messages)

	profile, err := os.MkdirTemp("", "chromium") // not t.TempDir, which fails if a last process is still writing
	b.check(err)
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	chromium := exec.CommandContext(ctx, "chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND")
	if os.Geteuid() == 0 { // it refuses to start otherwise
		chromium.Args = append(chromium.Args, "--no-sandbox")
	}
	chromium.ExtraFiles = []*os.File{theirInput, theirOutput}
	t.Cleanup(func() {
		commands.Close() // which makes it exit
		_ = chromium.Wait()
		stop()
		messages.Close()
		os.RemoveAll(profile)
	})
	b.check(chromium.Start())
	theirInput.Close()
	theirOutput.Close()

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setDeviceMetricsOverride", object{"width": 1600, "height": 1000, "deviceScaleFactor": 1, "mobile": false}, nil)
	return b
}

func (b *Browser) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal("chromium: ", err)
	}
}

func (b *Browser) call(method string, params object, result any) {
	b.t.Helper()
	b.lastID++
	command := struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitzero"`
		Method  string `json:"method"`
		Params  object `json:"params,omitzero"`
	}{b.lastID, b.session, method, params}
	text, err := json.Marshal(command)
	b.check(err)
	_, err = b.commands.Write(append(text, 0))
	b.check(err)
	m := b.next()
	for m.ID != b.lastID {
		m = b.next()
	}
	if m.Error != nil {
		b.t.Fatalf("%s: %s", method, m.Error)
	}
	if result != nil {
		b.check(json.Unmarshal(m.Result, result))
	}
}

// next reads one message, and judges it if it is an event.
func (b *Browser) next() (m message) {
	b.t.Helper()
	text, err := b.messages.ReadBytes(0)
	b.check(err)
	b.check(json.Unmarshal(text[:len(text)-1], &m))
	switch m.Method {
	case "Page.javascriptDialogOpening", "Runtime.exceptionThrown", "Log.entryAdded":
		b.t.Fatalf("%s: %s", m.Method, m.Params)
	case "Network.requestWillBeSent":
		var event struct{ Request struct{ URL string } }
		b.check(json.Unmarshal(m.Params, &event))
		if address := event.Request.URL; address != b.address && address != "data:," {
			b.t.Errorf("the page loads %s", address)
		}
	}
	return m
}

// Open loads a file, whose path must be absolute.
func (b *Browser) Open(path string) {
	b.t.Helper()
	b.address = (&url.URL{Scheme: "file", Path: path}).String()
	b.call("Page.navigate", object{"url": b.address}, nil)
	for b.Eval(`location.href + " " + document.readyState`) != b.address+" complete" {
		time.Sleep(20 * time.Millisecond)
	}
}

// Eval returns the value of a JavaScript expression as a string, in which $$ lists the elements that fit a selector.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	var answer struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": "(($$) => String(" + expression + "))((s) => [...document.querySelectorAll(s)])"}, &answer)
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

// Expect fails the test unless [Browser.Eval] gives want.
func (b *Browser) Expect(expression, want string) {
	b.t.Helper()
	if got := b.Eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// Click presses the mouse on the middle of the element that an expression gives.
func (b *Browser) Click(element string) {
	b.t.Helper()
	var at struct{ X, Y, Width, Height float64 }
	b.Eval(element + `.scrollIntoView({block: "center"})`)
	b.check(json.Unmarshal([]byte(b.Eval("JSON.stringify("+element+".getBoundingClientRect())")), &at))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": kind, "x": at.X + at.Width/2, "y": at.Y + at.Height/2, "button": "left", "clickCount": 1}, nil)
	}
}

// Search types over the text in the search box.
func (b *Browser) Search(text string) {
	b.t.Helper()
	b.Eval(`$$("#search").map((box) => { box.focus(); box.select(); })`)
	b.call("Input.insertText", object{"text": text}, nil)
}

// Screenshot saves a picture among the test's artifacts, which go test -artifacts keeps.
func (b *Browser) Screenshot(name string) {
	b.t.Helper()
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &picture)
	b.check(os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), picture.Data, 0o600))
}
