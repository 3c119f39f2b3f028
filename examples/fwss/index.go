package main

import (
	"context"
	"fmt"
	"math"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
)

const schema = `
CREATE TABLE IF NOT EXISTS data_sets (
	id                    numeric PRIMARY KEY,
	is_active             boolean NOT NULL,
	is_payment_active     boolean NOT NULL,
	pdp_payment_end_epoch numeric
);`

// The service's events, and the one of its verifier.
const (
	dataSetCreated = `DataSetCreated(uint256 indexed dataSetId, uint256 indexed providerId, uint256 pdpRailId,
		uint256 cacheMissRailId, uint256 cdnRailId, address payer, address serviceProvider, address payee,
		string[] metadataKeys, string[] metadataValues)`
	paymentTerminated = `PDPPaymentTerminated(uint256 indexed dataSetId, uint256 endEpoch, uint256 pdpRailId)`
	serviceTerminated = `ServiceTerminated(address indexed approver, uint256 indexed dataSetId, uint256 pdpRailId,
		uint256 cacheMissRailId, uint256 cdnRailId)`
	dataSetDeleted = `DataSetDeleted(uint256 indexed dataSetId, uint256 deletedLeafCount)`
)

// dataSet is what is read of most events. The id in decimal is also the key of the set's timer.
type dataSet struct{ DataSetID *big.Int }

type paymentEnd struct {
	*evm.Log
	DataSetID, EndEpoch *big.Int
}

func newIndex(d deployment, stop *uint64) chainsink.Index[evm.Routed] {
	router := evm.Router{
		Addresses: []string{d.service.Hex()},
		Handlers: []evm.Handler{
			evm.On(dataSetCreated, create), evm.On(paymentTerminated, endPayment), evm.On(serviceTerminated, terminate),
		},
		// A skipped event would leave a flag wrong for good.
		OnMismatch: func(_ context.Context, _ pgx.Tx, _ chainsink.Scope, mismatch evm.Mismatch) error {
			return fmt.Errorf("check -contract and -verifier: %w", mismatch)
		},
	}
	if d.verifier != (common.Address{}) {
		router.Handlers = append(router.Handlers, evm.On(dataSetDeleted, deactivate).At(d.verifier.Hex()))
	}
	return chainsink.Index[evm.Routed]{
		Name: "data_sets", Start: d.start, Stop: stop, Feed: router.Feed(), Destination: evm.Dispatch(),
		OnHeight: expire, Undo: chainsink.Journal{Table: "data_sets"},
	}
}

func create(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, e *dataSet) error {
	_, err := tx.Exec(ctx, `INSERT INTO data_sets VALUES ($1, true, true)`, e.DataSetID.String())
	return err
}

func terminate(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, e *dataSet) error {
	id := e.DataSetID.String()
	scope.Timers.Cancel(id)
	_, err := tx.Exec(ctx, `UPDATE data_sets SET is_active = false, is_payment_active = false WHERE id = $1`, id)
	return err
}

func deactivate(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, e *dataSet) error {
	_, err := tx.Exec(ctx, `UPDATE data_sets SET is_active = false WHERE id = $1`, e.DataSetID.String())
	return err
}

// endPayment stores the end epoch. Payment is active below it, and no longer at it.
func endPayment(ctx context.Context, tx pgx.Tx, scope chainsink.Scope, e *paymentEnd) error {
	id, end := e.DataSetID.String(), uint64(math.MaxUint64)
	if e.EndEpoch.IsUint64() {
		end = e.EndEpoch.Uint64()
	}
	updated, err := tx.Exec(ctx, `UPDATE data_sets SET pdp_payment_end_epoch = $2, is_payment_active = $3 WHERE id = $1`,
		id, e.EndEpoch.String(), end > e.BlockNumber)
	if end > e.BlockNumber && updated.RowsAffected() > 0 {
		scope.Timers.AtHeight(id, end)
	} else {
		scope.Timers.Cancel(id)
	}
	return err
}

// expire runs when the chain reaches the end epoch, even if that is a null round. A data set has
// one timer, which moves with its end epoch, so none is ever stale.
func expire(ctx context.Context, tx pgx.Tx, _ chainsink.Scope, id string, _ uint64) error {
	_, err := tx.Exec(ctx, `UPDATE data_sets SET is_payment_active = false WHERE id = $1`, id)
	return err
}
