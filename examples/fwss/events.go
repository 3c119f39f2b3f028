package main

import (
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/chainsink/chainsink"
	"github.com/chainsink/chainsink/evm"
)

var (
	dataSetCreated    = topic("DataSetCreated(uint256,uint256,uint256,uint256,uint256,address,address,address,string[],string[])")
	paymentTerminated = topic("PDPPaymentTerminated(uint256,uint256,uint256)")
	serviceTerminated = topic("ServiceTerminated(address,uint256,uint256,uint256,uint256)")
	dataSetDeleted    = topic("DataSetDeleted(uint256,uint256)") // the verifier's
)

func topic(signature string) common.Hash { return crypto.Keccak256Hash([]byte(signature)) }

type event struct {
	kind  common.Hash
	block uint64
	// id is the data set's, in decimal. It is also the key of its timer.
	id string
	// endEpoch is set by paymentTerminated.
	endEpoch *big.Int
}

func feed(d deployment) chainsink.Feed[event] {
	filters := []evm.LogFilter{{
		Addresses: []common.Address{d.service},
		Topics:    [][]common.Hash{{dataSetCreated, paymentTerminated, serviceTerminated}},
	}}
	if d.verifier != (common.Address{}) {
		filters = append(filters, evm.LogFilter{Addresses: []common.Address{d.verifier}, Topics: [][]common.Hash{{dataSetDeleted}}})
	}
	return evm.LogsOf(evm.Filter{Logs: filters}, decode)
}

func decode(log *evm.Log) (event, bool, error) {
	e, idTopic := event{kind: log.Topics[0], block: log.BlockNumber}, 1
	if e.kind == serviceTerminated {
		idTopic = 2 // after the approver
	}
	if len(log.Topics) <= idTopic || (e.kind == paymentTerminated && len(log.Data) < common.HashLength) {
		return e, false, fmt.Errorf("log %d of block %d is too short for its event: check -contract and -verifier", log.Index, log.BlockNumber)
	}
	e.id = log.Topics[idTopic].Big().String()
	if e.kind == paymentTerminated {
		e.endEpoch = new(big.Int).SetBytes(log.Data[:common.HashLength])
	}
	return e, true, nil
}
