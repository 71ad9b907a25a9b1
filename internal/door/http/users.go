package http

import (
	"context"

	"github.com/apogee/apogee/internal/auth"
	"github.com/apogee/apogee/internal/operate"
)

// OfUser is the part of a path that names one.
type OfUser struct {
	User string `path:"user" example:"shop"`
}

type userChange struct {
	OfUser
	Body auth.Change
}

func (a *api) users() {
	c := a.cluster
	changing := func(presence operate.Presence) func(context.Context, *userChange) (operate.Account, error) {
		return func(ctx context.Context, r *userChange) (operate.Account, error) {
			return c.ChangeUser(ctx, r.User, r.Body, presence)
		}
	}
	route(a, "GET /users", "listUsers", "Every user with its entries. No answer has a password", func(ctx context.Context, _ *struct{}) (operate.Users, error) {
		return c.Users(ctx)
	})
	route(a, "GET /users/{user}", "getUser", "One user", func(ctx context.Context, r *OfUser) (operate.Account, error) { return c.User(ctx, r.User) })
	route(a, "POST /users/{user}", "createUser", "Create a user that does not exist", changing(operate.New))
	route(a, "PUT /users/{user}", "putUser", "Create a user, or change it", changing(operate.Either))
	route(a, "PATCH /users/{user}", "changeUser", "Change a user that exists. If it loses a right, its connections are closed", changing(operate.Existing))
	route(a, "DELETE /users/{user}", "deleteUser", "Delete a user, and close its connections", func(ctx context.Context, r *OfUser) (operate.Reach, error) {
		return c.DeleteUser(ctx, r.User)
	})
}
