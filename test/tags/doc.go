// Package tags tests the catalogs' tag APIs through a running gateway.
package tags
