package disk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func realViews(t *testing.T, growTo int64, files ...[]byte) (Series, *Views) {
	s := Series{FS: vfs.Default, Dir: t.TempDir()}
	for i, content := range files {
		must(t, os.WriteFile(s.Path(uint64(i)), content, 0o600))
	}
	views := NewViews(s, growTo)
	t.Cleanup(views.Close)
	return s, views
}

func holds(offset int64, want []byte) func(*View) error {
	return func(v *View) error {
		v.Load(offset, len(want))
		got, err := v.Bytes(offset, len(want))
		if err == nil && !bytes.Equal(got, want) {
			return fmt.Errorf("%s holds %q, want %q", v.Path, got, want)
		}
		return err
	}
}

func TestViewFollowsAFileThatGrowsAndReportsOneThatShrinks(t *testing.T) {
	const far = 1 << 17 // beyond a page of any size
	s, views := realViews(t, 2*far, []byte("start"))
	must(t, views.Read(0, holds(0, []byte("start"))))
	must(t, os.WriteFile(s.Path(0), append(make([]byte, far), "end"...), 0o600))
	must(t, views.Read(0, holds(far, []byte("end"))))

	must(t, os.Truncate(s.Path(0), 10))
	for _, offset := range []int64{far, 2 * far} {
		err := views.Read(0, holds(offset, []byte("end")))
		if damage, ok := errors.AsType[*DamageError](err); !ok || damage.Path != s.Path(0) || damage.Offset != offset {
			t.Errorf("reading at %d: %v", offset, err)
		}
	}
}

func TestOtherPanicsAreNotTakenForDamage(t *testing.T) {
	_, views := realViews(t, 0, []byte("x"))
	defer func() {
		if recover() == nil {
			t.Error("a nil dereference was swallowed")
		}
	}()
	var missing *DamageError
	_ = views.Read(0, func(*View) error { return errors.New(missing.Reason) })
}

func TestOnlyIdleViewsAreClosedAtTheLimit(t *testing.T) {
	var files [][]byte
	for i := range maxIdleViews + 50 {
		files = append(files, fmt.Append(nil, i))
	}
	_, views := realViews(t, 0, files...)
	must(t, views.Read(0, func(held *View) error {
		var readers sync.WaitGroup
		for range 3 {
			readers.Go(func() {
				for i, want := range files {
					if err := views.Read(uint64(i), holds(0, want)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		readers.Wait()
		return holds(0, files[0])(held)
	}))
	if got := len(views.open); got != maxIdleViews {
		t.Errorf("%d views are open, want %d", got, maxIdleViews)
	}
}
