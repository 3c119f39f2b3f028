package schedule

// keyTable knows whom the next user of each key must wait for. The pool's lock guards it.
type keyTable[K comparable] struct {
	users map[K]keyUsers
	// kept is how many keys were still in use at the last sweep.
	kept int
}

type keyUsers struct {
	writer *task
	// readers is a gate that waits for all who read the key after writer.
	readers *task
}

func (u keyUsers) writing() bool { return u.writer != nil && !u.writer.finished }
func (u keyUsers) reading() bool { return u.readers != nil && u.readers.blockers > 0 }

// order makes t wait for the unfinished tasks that it conflicts with.
func (k *keyTable[K]) order(t *task, reads, writes []K) {
	if len(reads)+len(writes) == 0 {
		return
	}
	k.sweep()
	// Writes come first, so that a task which also reads the key does not wait for itself.
	for _, key := range writes {
		switch users := k.users[key]; {
		case users.writer == t:
			continue
		case users.reading(): // and the readers wait for the writer
			t.waitFor(users.readers)
		case users.writing():
			t.waitFor(users.writer)
		}
		k.users[key] = keyUsers{writer: t}
	}
	for _, key := range reads {
		users := k.users[key]
		if users.writer == t {
			continue
		}
		if users.writing() {
			t.waitFor(users.writer)
		}
		if users.readers == nil {
			users.readers = new(task)
			k.users[key] = users
		}
		users.readers.waitFor(t)
	}
}

// sweep forgets the keys that no unfinished task uses. It waits until the table has doubled, which
// makes the cost for each key constant.
func (k *keyTable[K]) sweep() {
	const slack = 1024
	if k.users != nil && len(k.users) < 2*k.kept+slack {
		return
	}
	// A map never shrinks, so deleting would leave every later sweep as slow as the largest.
	inUse := make(map[K]keyUsers, len(k.users))
	for key, users := range k.users {
		if users.writing() || users.reading() {
			inUse[key] = users
		}
	}
	k.users, k.kept = inUse, len(inUse)
}
