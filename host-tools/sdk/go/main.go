// A tool that greets someone.
package main

import (
	"cmp"
	"errors"

	"local/tool/anchorite"
)

type arguments struct {
	Name string `json:"name" description:"Who to greet."`
	Word string `json:"word,omitempty" description:"The word to greet them with, if not \"Hello\"."`
}

type reply struct {
	Greeting string `json:"greeting"`
}

func main() {
	anchorite.Run("Greets someone by name.", greet)
}

func greet(given arguments) (reply, error) {
	if given.Name == "" {
		return reply{}, errors.New("the name is empty")
	}
	return reply{Greeting: cmp.Or(given.Word, "Hello") + ", " + given.Name + "!"}, nil
}
